# SYNTAX

The file is in libconfig's format, and needs only what differs from the defaults. An unknown key is
an error. *pixhistd -c* _FILE_ *--check* checks a file without starting the daemon.

*systemctl reload pixhistd* applies the live settings; the others need a restart.
