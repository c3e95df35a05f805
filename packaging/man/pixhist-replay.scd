# EXAMPLES

Play a compressed capture to a daemon that has had it before:

```
zstd -dc run.pxhc.zst | pixhist replay --new-run -
```

# EXIT STATUS

A truncated file plays up to the cut. The status is then 1, as it is if the connection broke.
