"""Reports for an owner, on a structure, a fleet or an event, each as one file of HTML."""
