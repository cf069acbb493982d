# A step that your function builds.
name: python
