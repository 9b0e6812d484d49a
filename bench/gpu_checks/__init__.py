"""The groups of checks that gpu_check.py runs."""
