"""The two commands. Only this layer prints or exits."""
