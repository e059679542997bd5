"""What runs in a worker. It needs only numpy and the subject, on Python 3.10 or later.

Imports are relative, because a worker loads this folder without the rest of the project.
"""
