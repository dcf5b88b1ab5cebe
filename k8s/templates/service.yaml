apiVersion: v1
kind: Service
metadata:
  {{- include "service.metadata" . | nindent 2 }}
  annotations:
    {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "service.selectorLabels" . | nindent 4 }}
  ports:
    - name: {{ include "service.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: http
