{{- if .Values.admissionPolicy.enabled }}
{{- $name := include "nodegate.fullname" . }}
{{- $config := include "nodegate.config" . | fromJson }}
{{- $key := print "nodegate/state-" $config.agent }}
{{- /* The policy changes for the whole fleet at once, and under another name would refuse every running agent. */}}
{{- with lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" $name }}
  {{- $installed := toJson .spec.variables | regexFind "nodegate/state-[A-Za-z0-9._-]+" | trimPrefix "nodegate/state-" }}
  {{- if and $installed (ne $installed $config.agent) }}
    {{- fail (printf "config names the agent %q, but this release's is %q: keep that `name` under [agent], or uninstall first" $config.agent $installed) }}
  {{- end }}
{{- end }}
{{- /* The agent refuses a configuration that names these, but by then the policy would be in force. */}}
{{- $conditions := without (concat $config.conditions .Values.admissionPolicy.extraConditions) "Ready" "MemoryPressure" "DiskPressure" "PIDPressure" "NetworkUnavailable" }}
{{- $taintKeys := list }}
{{- range concat $config.taintKeys .Values.admissionPolicy.extraTaintKeys }}
  {{- if not (or (hasPrefix "node.kubernetes.io/" .) (hasPrefix "node.cloudprovider.kubernetes.io/" .)) }}{{ $taintKeys = append $taintKeys . }}{{ end }}
{{- end }}
# An agent may write what the configuration names, and what its annotation on that Node already owns: so a new
# release can remove what the last one left, and old pods work on while a rollout is halted.
# Every refusal is Forbidden, since the agent takes the default, Invalid, for a lost race.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nodegate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status] }
  matchConditions:
    - name: from-an-agent
      expression: >-
        {{ include "nodegate.isAgent" . }}
  variables:
    - name: node
      expression: >-
        {{ include "nodegate.ownNode" . }}
    - name: conditions
      expression: >-
        {{ include "nodegate.set" $conditions }}
    - name: taintKeys
      expression: >-
        {{ include "nodegate.set" $taintKeys }}
    - name: inheritedConditions
      expression: |-
        {{- include "nodegate.claims" (list "oldObject" $key "conditions" "conditions") | nindent 8 }}
    - name: inheritedTaintKeys
      expression: |-
        {{- include "nodegate.claims" (list "oldObject" $key "taints" "taintKeys") | nindent 8 }}
    # Each of these is a pair: before the request, and after it.
    - name: otherConditions
      expression: |-
        [oldObject, object].map(node, node.?status.?conditions.orValue([]).filter(condition, ![condition.type].all(name,
          {{ include "nodegate.isAllowed" "conditions" }} || name in variables.inheritedConditions)))
    - name: otherTaints
      expression: |-
        [oldObject, object].map(node, node.?spec.?taints.orValue([]).filter(taint, ![taint.key].all(name,
          {{ include "nodegate.isAllowed" "taintKeys" }} || name in variables.inheritedTaintKeys)))
  validations:
    - expression: object.metadata.name == variables.node
      reason: Forbidden
      messageExpression: >-
        variables.node == "" ? "nodegate's credentials name no node: use a pod's own token, or a nodegate:<node> certificate"
        : "nodegate on " + variables.node + " may change only its own Node"
    {{- range $list := list "Conditions" "Taints" }}
    - expression: |-
        variables.other{{ $list }}[0].size() == variables.other{{ $list }}[1].size() &&
        variables.other{{ $list }}[0].all(item, item in variables.other{{ $list }}[1]) &&
        variables.other{{ $list }}[1].all(item, item in variables.other{{ $list }}[0])
      reason: Forbidden
      message: "nodegate may change only its own {{ lower $list }}: those in the chart's config, or under nodegate/ or readiness.k8s.io/"
    {{- end }}
    - expression: |-
        [oldObject, object].map(node, dyn(node.metadata.?annotations.orValue({}))).all(annotations, annotations.all(key,
          key == {{ toJson $key }} || oldObject.metadata.?annotations[?key] == object.metadata.?annotations[?key]))
      reason: Forbidden
      message: {{ printf "nodegate may change only its own annotation, %s" $key | quote }}
    - expression: |-
        {{- include "nodegate.claims" (list "object" $key "conditions" "conditions") | nindent 8 }}
          .all(name, name in variables.inheritedConditions) &&
        {{- include "nodegate.claims" (list "object" $key "taints" "taintKeys") | nindent 8 }}
          .all(name, name in variables.inheritedTaintKeys)
      reason: Forbidden
      message: nodegate may not claim a condition or a taint that the chart's config doesn't name
    # Whatever fields a Node has or will have, only these may differ.
    {{- range $part, $free := dict "metadata" (list "annotations" "managedFields") "spec" (list "taints") "status" (list "conditions") }}
    - expression: |-
        [dyn(oldObject.{{ $part }}), dyn(object.{{ $part }})].all(fields, fields.all(field,
          field in {{ toJson $free }} || dyn(oldObject.{{ $part }})[?field] == dyn(object.{{ $part }})[?field]))
      reason: Forbidden
      message: nodegate may change nothing in a Node's {{ $part }} but its own {{ first $free }}
    {{- end }}
---
{{ include "nodegate.binding" (list . $name) }}
---
# A kubelet may write any annotation on its Node. It could otherwise claim someone else's taint for the agent, and
# have it removed with the agent's credentials, which are on the same machine.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "{{ $name }}-kubelets"
  labels:
    {{- include "nodegate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status] }
  matchConditions:
    - name: a-kubelet-writes-the-annotation
      expression: |-
        "system:nodes" in request.userInfo.groups && object.metadata.?annotations[?{{ toJson $key }}] !=
          (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?{{ toJson $key }}])
  variables:
    - name: taintKeys
      expression: >-
        {{ include "nodegate.set" $taintKeys }}
    - name: inherited
      expression: |-
        oldObject == null ? [] :
        {{- include "nodegate.claims" (list "oldObject" $key "taints" "taintKeys") | nindent 8 }}
  validations:
    - expression: |-
        {{- include "nodegate.claims" (list "object" $key "taints" "taintKeys") | nindent 8 }}
          .all(name, name in variables.inherited)
      reason: Forbidden
      message: a kubelet may not claim a taint for nodegate that the chart's config doesn't name
---
{{ include "nodegate.binding" (list . (print $name "-kubelets")) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "{{ $name }}-events"
  labels:
    {{- include "nodegate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events] }
  matchConditions:
    - name: from-an-agent
      expression: >-
        {{ include "nodegate.isAgent" . }}
  variables:
    - name: node
      expression: >-
        {{ include "nodegate.ownNode" . }}
  validations:
    - expression: object.involvedObject.kind == "Node" && object.involvedObject.name == variables.node
      reason: Forbidden
      message: nodegate may post Events only about its own Node
---
{{ include "nodegate.binding" (list . (print $name "-events")) }}
{{- end }}
