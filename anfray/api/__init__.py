"""What users' code names and every step needs: errors, devices, summaries and the markers of gradients."""
