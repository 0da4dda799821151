"""What users read: terminal output and pages."""
