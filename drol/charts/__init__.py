"""Figures as SVG, for the report and MLflow. Frames go in, and users' text stays text."""
