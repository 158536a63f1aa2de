# For `promtool test rules`. Each alert has a series that fires it, and one that nearly does.
rule_files:
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'spanwise_structure_condition{structure="长江大桥", instance="a"}', values: 1 4}
      - {series: 'spanwise_structure_condition{structure="长江大桥", instance="b"}', values: 1 4}
      - {series: 'spanwise_structure_condition{structure="mill"}', values: 0 2}
    alert_rule_test:
      - {eval_time: 0m, alertname: StructureInAlarm}
      - {eval_time: 0m, alertname: StructureNeedsAttention}
      - eval_time: 1m
        alertname: StructureInAlarm
        exp_alerts:
          - exp_labels: {severity: critical, structure: 长江大桥}
            exp_annotations: {summary: 长江大桥 has the worst grade}
      - eval_time: 1m
        alertname: StructureNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, structure: mill}
            exp_annotations: {summary: mill needs attention}

  - interval: 1m
    input_series:
      - {series: 'spanwise_structure_state{structure="mill", state="no data"}', values: 1x70}
      - {series: 'spanwise_structure_state{structure="well", state="no data"}', values: 0x70}
      - series: 'spanwise_structure_state{structure="tunnel", gateway="deep", state="no data"}'
        values: 1x70
      - {series: 'spanwise_node_up{node="deep"}', values: 0x70}
      - {series: 'spanwise_node_overdue{node="deep"}', values: 0x70}
      - {series: 'spanwise_structure_state{structure="new", state="learning"}', values: 1x70}
      - {series: 'spanwise_sensor_health{structure="mill", sensor="deck"}', values: 1x30 2x40}
      - {series: 'spanwise_sensor_health{structure="mill", sensor="air"}', values: 1x50 0x20}
      - {series: 'spanwise_node_training_problem{node="north", task="cracks"}', values: 1x70}
      - {series: 'spanwise_node_training_problem{node="south", task="cracks"}', values: 0x70}
      - {series: 'spanwise_accuracy{task="cracks"}', values: 0.95 0.8x70}
      - {series: 'spanwise_accuracy{task="spans"}', values: 0.95 0.9x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: StructureUnwatched}
      - eval_time: 65m
        alertname: StructureUnwatched
        exp_alerts:
          - exp_labels: {severity: warning, structure: mill}
            exp_annotations: {summary: mill cannot be judged for lack of data}
      - eval_time: 65m
        alertname: SensorUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, structure: mill, sensor: deck}
            exp_annotations: {summary: deck on mill is silent or faulty}
      - eval_time: 65m
        alertname: GatewayCannotTrain
        exp_alerts:
          - exp_labels: {severity: info, node: north, task: cracks}
            exp_annotations: {summary: north cannot train cracks}
      - eval_time: 65m
        alertname: AccuracyFell
        exp_alerts:
          - exp_labels: {severity: warning, task: cracks}
            exp_annotations: {summary: cracks scores over 10 points less than its best of the week}

  - interval: 1m
    input_series:
      - {series: 'up{job="spanwise-cloud", instance="a"}', values: 0x20}
      - {series: 'up{job="spanwise-cloud", instance="b"}', values: 1x10 0x10}
      - {series: 'spanwise_node_overdue{node="tunnel"}', values: 1x370}
      - {series: 'spanwise_node_overdue{node="north"}', values: 1x200 0 1x170}
      - {series: 'spanwise_node_up{node="deep"}', values: 0x370}
      - {series: 'spanwise_node_overdue{node="deep"}', values: 0x370}
      - {series: 'spanwise_privacy_budget_epsilon{task="cracks"}', values: "8"}
      - {series: 'spanwise_privacy_spent_epsilon{task="cracks", node="north"}', values: "7.5"}
      - {series: 'spanwise_privacy_spent_epsilon{task="cracks", node="south"}', values: "7"}
    alert_rule_test:
      - {eval_time: 10m, alertname: CloudDown}
      - eval_time: 17m
        alertname: CloudDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The cloud's metrics cannot be read, so no other alert can fire
      - eval_time: 365m
        alertname: NodeOutOfContact
        exp_alerts:
          - exp_labels: {severity: warning, node: tunnel}
            exp_annotations: {summary: tunnel has been out of contact for 6 hours longer than expected}
      - eval_time: 0m
        alertname: PrivacyBudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: info, node: north, task: cracks}
            exp_annotations: {summary: north has spent over 90% of its budget for cracks}
