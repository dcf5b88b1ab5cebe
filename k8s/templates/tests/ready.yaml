apiVersion: v1
kind: Pod
metadata:
  name: {{ include "service.fullname" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "service.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "service.pod" . | nindent 2 }}
  {{- include "service.nodeAffinity" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "service.container" . | nindent 6 }}
      command:
        - python
        - -c
        - |
          import ssl, sys, urllib.request
          # A certificate would be for the public name, not the Service's.
          reply = urllib.request.urlopen(sys.argv[1], timeout=10, context=ssl._create_unverified_context())
          print(sys.argv[1], reply.status)
        - {{ include "service.scheme" . }}://{{ include "service.fullname" . }}:{{ .Values.service.port }}/readyz
