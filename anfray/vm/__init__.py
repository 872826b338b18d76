"""Stack code, link, the sunk form that devices take, and the VM."""
