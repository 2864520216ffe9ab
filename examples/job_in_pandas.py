"""One job's history as a pandas DataFrame: python job_in_pandas.py JOB"""

import sys

import pandas

import nodetide

with nodetide.Client() as client:
    history = client.job_history(sys.argv[1])

frame = pandas.DataFrame(history.values, index=pandas.to_datetime(history.times, unit="ms", utc=True))
print(frame[["cpus_used", "mem"]].describe())
