# EXAMPLES

Look at the daemon of another host, through SSH, at _http://127.0.0.1:5714/_:

```
ssh -t -L 5714:127.0.0.1:5714 HOST pixhist view
```
