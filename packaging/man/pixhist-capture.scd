# EXAMPLES

Stand in front of a daemon that listens on port 5720, for ten seconds:

```
pixhist capture --to tcp://127.0.0.1:5720 --seconds 10 run.pxhc
```
