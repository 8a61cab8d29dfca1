"""Joining runs by region: bounds, disturbance and findings."""
