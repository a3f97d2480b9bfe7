"""Gangs: which members start, where unlike ones fit, and room for those yet to come."""
