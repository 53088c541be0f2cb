"""`plan_scan`: a pyiceberg scan in, a `ScanPlan` out."""
