# Alerts for iowatch, scraped directly or through node_exporter. alerts.test.yml tests them.
groups:
  - name: iowatch
    rules:
      # A device has no series until its first request, and increase() misses whatever a series
      # is born with. So a series under five minutes old counts whole, where it really is new:
      # its host was already being scraped, or iowatch has only just started.
      - record: instance:iowatch_followed:present
        expr: iowatch_start_time_seconds offset 5m or iowatch_start_time_seconds > time() - 300

      # Whatever its kind. A stall of under a second is kept in the history, but wakes nobody.
      - alert: IowatchIncident
        expr: |
          (
            (iowatch_incident_held_seconds_total unless iowatch_incident_held_seconds_total offset 5m)
              and ignoring (kind, victim, culprit) instance:iowatch_followed:present
            or increase(iowatch_incident_held_seconds_total[5m])
          ) >= 1
          or iowatch_incident_open == 1 and iowatch_incident_open offset 1m == 1
          or max_over_time(iowatch_incident_open{kind="errors"}[5m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.culprit }} holds up {{ $labels.victim }} on {{ $labels.instance }}"
          description: >-
            The victim is {{ $labels.victim }}, the culprit is {{ $labels.culprit }}, and the kind
            is {{ $labels.kind }}. `sudo iowatch history --from "1h ago"` on the host lists the
            incident, and with `--id` gives its evidence and its remedy.

      - alert: IowatchSlowRequests
        expr: |
          (
            (iowatch_slow_requests_total unless iowatch_slow_requests_total offset 5m)
              and ignoring (device, op) instance:iowatch_followed:present
            or increase(iowatch_slow_requests_total[5m])
          ) >= 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is slow"
          description: >-
            {{ $value | printf "%.0f" }} {{ $labels.op }} requests reached the slow threshold in
            five minutes. `iowatch --device {{ $labels.device }}` on the host shows whose they are.

      - alert: IowatchStuckRequests
        expr: iowatch_stuck_requests > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is not answering"
          description: >-
            It has had stuck requests for a minute, {{ $value }} at present. Look for timeouts and
            resets in the kernel's log.

      - alert: IowatchRequestErrors
        expr: |
          (
            (iowatch_request_errors_total unless iowatch_request_errors_total offset 5m)
              and ignoring (device, op) instance:iowatch_followed:present
            or increase(iowatch_request_errors_total[5m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is failing requests"
          description: >-
            {{ $value | printf "%.0f" }} {{ $labels.op }} requests failed in five minutes. The
            kernel's log has the errors.

      # One burst of losses is over before anyone could act on it. Some healthy kernels withhold a few
      # events all the time, so those count only from 100 requests, and one in a hundred.
      - alert: IowatchLosingEvents
        expr: |
          increase(iowatch_lost_total{cause!~"switches|history|stacks|skipped_runs|unpaired|unseen"}[5m]) > 0
          or increase(iowatch_lost_total{cause=~"unpaired|unseen"}[5m]) > 100
            > ignoring (cause) group_left sum without (device, op) (increase(iowatch_requests_total[5m])) / 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: iowatch on {{ $labels.instance }} keeps losing events
          description: The cause is {{ $labels.cause }}. Its other figures are incomplete.

      - alert: IowatchTextfileStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?iowatch[^/]*[.]prom"} > 120
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: iowatch's metrics on {{ $labels.instance }} are stale
          description: >-
            {{ $labels.file }} has not changed for {{ $value | humanizeDuration }}. iowatch has
            stopped, or cannot write there; `journalctl -u iowatch` says which.

      - alert: IowatchDown
        expr: up{job="iowatch"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: iowatch on {{ $labels.instance }} cannot be scraped
          description: "`systemctl status iowatch` on the host says whether it is running."
