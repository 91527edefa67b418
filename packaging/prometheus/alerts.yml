# Alerts for iowatch, scraped directly or through node_exporter. alerts.test.yml tests them.
groups:
  - name: iowatch
    rules:
      # A device has no series until its first request, and increase() misses whatever a series
      # is born with. So a series under five minutes old counts whole, where it really is new:
      # its host was already being scraped, or iowatch has only just started.
      - record: instance:iowatch_followed:present
        expr: iowatch_start_time_seconds offset 5m or iowatch_start_time_seconds > time() - 300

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

      # Waits for a disk, a lock or another thread are part of much healthy work. These are not.
      - alert: IowatchCgroupHeldUp
        expr: |
          rate(iowatch_cgroup_stall_seconds_total{cause=~"frozen|io_limit|cpu_limit|memory|swap"}[5m]) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cgroup }} on {{ $labels.instance }} is held up by {{ $labels.cause }}"
          description: >-
            On average {{ $value | printf "%.1f" }} of its threads are waiting for that.
            `iowatch --cgroup {{ $labels.cgroup }}` on the host names the limit or the mount.

      - alert: IowatchNoisyNeighbour
        expr: rate(iowatch_cgroup_interference_seconds_total{resource=~"disk|cpu"}[5m]) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.culprit }} on {{ $labels.instance }} holds up {{ $labels.cgroup }}"
          description: >-
            On average {{ $value | printf "%.1f" }} threads wait while it has the
            {{ $labels.resource }}. `iowatch --cgroup {{ $labels.cgroup }}` names the process.

      # One burst of losses is over before anyone could act on it.
      - alert: IowatchLosingEvents
        expr: increase(iowatch_lost_total[5m]) > 0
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
