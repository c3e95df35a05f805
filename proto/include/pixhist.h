/* pixhist.h - the wire formats of pixhistd, events in and results out, and a sender of events.
 * The codec touches only the bytes that it is handed: no sockets, no allocation, no global state.
 */
#pragma once
#include <pixhist/events.h>
#include <pixhist/results.h>
#include <pixhist/sender.h>
