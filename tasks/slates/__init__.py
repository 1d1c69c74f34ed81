"""Slates as feeds log them, and the policies that rank them."""
