# For the chart falco. The agent belongs on every node, whatever other gates it has, and this list replaces the chart's.
tolerations:
  - { operator: Exists, effect: NoSchedule }
