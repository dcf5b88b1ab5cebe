apiVersion: v2
name: "{{ cookiecutter.project_slug }}"
description: Runs {{ cookiecutter.project_slug }} on Kubernetes 1.27 or later
type: application
version: 0.1.0
appVersion: "0.1.0"
