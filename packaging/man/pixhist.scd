Each command has a page of its own, such as *pixhist-watch*(1).

# ENDPOINTS

An endpoint is _tcp://HOST:PORT_ or _ipc://PATH_. The defaults are those of a daemon on this host:
port 5710 for events, 5711 for results and 5712 for control.

# EXIT STATUS

0 on success, 1 for a failure at run time, and 64 for bad usage.
