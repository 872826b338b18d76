apiVersion: v2
name: anfray
description: Runs an anfray pipeline on KubeRay, as a RayJob or on a standing RayCluster
type: application
version: 0.1.0
appVersion: 0.1.0
