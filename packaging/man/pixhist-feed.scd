# EXAMPLES

Start a daemon that suits a file, and give it each pixel's spectrum of time over threshold:

```
pixhistd $(pixhist feed tpx3 run.tpx3 --measure tot --settings) &
pixhist feed tpx3 run.tpx3 --measure tot
```

Bin the flight times of a quad, live from Serval, in 1000 bins of 50 microseconds:

```
pixhist feed tpx3 tcp://camera:8451 --chips 4 --bins 1000 --bin-ns 50000
```

# EXIT STATUS

A cut or damaged stream plays what is whole. The status is then 1, as it is if hits have no pixel
or the daemon lost some. Hits before any edge or past the last bin are counted, and are no failure.
