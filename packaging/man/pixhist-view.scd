# ACCESS

Without *--control*, the viewer only subscribes and can change nothing. With it, the page can show
any pixel, region or map while the daemon is idle, and a drag across the histograms sets
*maps.windows* for all of the daemon's clients. No other setting can be changed.

The page is served on 127.0.0.1. Other web sites are refused, but any user of this host can use it.

# EXAMPLES

Explore the sum of a finished run:

```
pixhist view --control tcp://127.0.0.1:5712
```

Watch the daemon of another host, through SSH, at _http://127.0.0.1:5714/_:

```
ssh -t -L 5714:127.0.0.1:5714 HOST pixhist view
```
