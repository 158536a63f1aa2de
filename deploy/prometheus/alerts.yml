# The waits and the thresholds are our own engineering judgement.
groups:
  - name: structures
    rules:
      - alert: StructureInAlarm
        expr: max by (structure) (spanwise_structure_condition) == 4
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.structure }} has the worst grade"
      - alert: StructureNeedsAttention
        expr: max by (structure) (spanwise_structure_condition) >= 2 < 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.structure }} needs attention"
      - alert: StructureUnwatched
        # A gateway's own metrics give every state, with 0 for those that do not hold. The cloud's
        # give "no data" during an outage, which is no news at a site that expects one.
        expr: >-
          max by (structure) (
            spanwise_structure_state{state=~"no data|not judged"} == 1
            unless on (gateway) label_replace(
              spanwise_node_up == 0 and spanwise_node_overdue == 0, "gateway", "$1", "node", "(.+)"
            )
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.structure }} cannot be judged for lack of data"
      - alert: SensorUnhealthy
        expr: max by (structure, sensor) (spanwise_sensor_health) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sensor }} on {{ $labels.structure }} is silent or faulty"

  - name: fleet
    rules:
      - alert: CloudDown
        expr: absent(up{job="spanwise-cloud"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The cloud's metrics cannot be read, so no other alert can fire
      - alert: NodeOutOfContact
        expr: max by (node) (spanwise_node_overdue) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been out of contact for 6 hours longer than expected"
      - alert: GatewayCannotTrain
        expr: max by (node, task) (spanwise_node_training_problem) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} cannot train {{ $labels.task }}"
      - alert: AccuracyFell
        expr: >-
          max by (task) (max_over_time(spanwise_accuracy[7d]))
          - max by (task) (spanwise_accuracy) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.task }} scores over 10 points less than its best of the week"
      - alert: PrivacyBudgetNearlySpent
        expr: >-
          max by (node, task) (spanwise_privacy_spent_epsilon)
          / on (task) group_left max by (task) (spanwise_privacy_budget_epsilon) > 0.9
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has spent over 90% of its budget for {{ $labels.task }}"
