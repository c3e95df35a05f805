# Example alerts for pixhistd, scraped as the job "pixhist". Fit the limits to your detector.
groups:
  - name: pixhist
    rules:
      - alert: PixhistDown
        expr: up{job="pixhist"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: pixhistd does not answer
          description: Prometheus cannot scrape {{ $labels.instance }}.

      - alert: PixhistRestarting
        expr: changes(pixhist_start_time_seconds[15m]) > 2
        labels:
          severity: critical
        annotations:
          summary: pixhistd keeps restarting
          description: It has restarted {{ $value }} times in 15 minutes. The journal has the cause.

      - alert: PixhistOnCpu
        expr: pixhist_cpu_fallback == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: pixhistd found no usable GPU
          description: It computes on the CPU. If that is meant, set compute.backend to "cpu".

      - alert: PixhistStalled
        expr: pixhist_stalled_seconds > 5
        labels:
          severity: critical
        annotations:
          summary: Finished frames are not going out
          description: The pipeline has made no progress for {{ $value }} s.

      - alert: PixhistLosingEvents
        expr: |
          rate(pixhist_events_late_total[5m]) + rate(pixhist_events_dropped_total[5m])
            + rate(pixhist_events_duplicate_total[5m]) + rate(pixhist_events_foreign_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Events are left out of the histograms
          description: Events are late, dropped, duplicate or foreign. The log says which, and why.

      - alert: PixhistIncompleteFrames
        expr: |
          rate(pixhist_frames_incomplete_total[5m])
            > 0.01 * rate(pixhist_frames_published_total[5m])
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of frames are incomplete
          description: A front end is losing data, or lags by more than frames.timeout_ms.

      - alert: PixhistMissingFrames
        expr: rate(pixhist_frames_skipped_total[5m]) + rate(pixhist_frames_dropped_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Whole frames are missing
          description: No front end sent them, or compute was too far behind to take them.

      - alert: PixhistMalformedMessages
        expr: rate(pixhist_messages_malformed_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A front end sends malformed messages
          description: The log says what is wrong with them.

      - alert: PixhistEventsOutOfRange
        expr: |
          rate(pixhist_events_out_of_range_total[5m])
            > 0.01 * rate(pixhist_events_received_total[5m])
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of events lie past the last bin
          description: detector.bins or the events settings do not match the hardware's words.

      - alert: PixhistRingNearlyFull
        expr: avg_over_time(pixhist_ring_used[5m]) > 0.75 * pixhist_ring_size
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The ring is over three quarters full
          description: Compute is barely keeping up, or one front end lags behind the others.

      - alert: PixhistHighLatency
        expr: histogram_quantile(0.99, rate(pixhist_latency_seconds_bucket[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The 99th percentile of latency is over 10 ms
          description: Results leave more than a frame period of the reference load after their data.

      - alert: PixhistReloadFailed
        expr: pixhist_reload_failed == 1
        labels:
          severity: warning
        annotations:
          summary: The configuration file is bad
          description: The old settings still hold, but the next start will fail. Run pixhistd --check.
