"""Reports where a program is in its loops, and on request hurries it through the rest of its job.

Every choice here goes by counts of calls and never by the clock. So the ranks of one job, given the
same plan, skip at the same steps and still meet at every collective.
"""
