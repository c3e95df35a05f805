# FILES

_/etc/pixhist/pixhistd.conf_
	The settings of *pixhistd.service*.

_/etc/pixhist/NAME.conf_
	The settings of *pixhistd@NAME.service*.

_/usr/share/pixhist/config_
	Profiles for kinds of detector, and an example of two daemons that split one.

_/usr/share/pixhist/prometheus_
	Alert rules.

# EXAMPLES

Start the service, now and at each boot, and follow its log:

```
systemctl enable --now pixhistd
journalctl -fu pixhistd
```
