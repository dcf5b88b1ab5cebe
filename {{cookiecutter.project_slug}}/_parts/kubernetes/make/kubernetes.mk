.PHONY: deploy manifests

RELEASE ?= {{ cookiecutter.project_slug }}
NAMESPACE ?= default
# The context must be typed: neither the environment's nor kubectl's current one counts.
# $(value) and the shell's quotes keep any name as text.
override CONTEXT := $(if $(filter command line,$(origin CONTEXT)),$(value CONTEXT))
deploy: export KUBE_CONTEXT := $(CONTEXT)
deploy: export DESCRIBE = kubectl --context '$(subst ','\'',$(CONTEXT))' -n $(NAMESPACE) \
	describe pods -l app.kubernetes.io/instance=$(RELEASE)

# Several files, or one whose name has a space.
values = $(if $(shell test -f "$(VALUES)" && echo one),--values "$(VALUES)",$(VALUES:%=--values "%"))
chart = "$(RELEASE)" k8s --namespace "$(NAMESPACE)" $(values) \
	--set-string "image.repository=$(IMAGE),image.tag=$(TAG)"
# Helm 4's default refuses to upgrade or roll back after someone has run `kubectl scale`.
apply = $(if $(filter v3.%,$(shell helm version --short)),,--server-side=false)

deploy: ## install or upgrade the chart: CONTEXT=... [NAMESPACE=...] [TAG=...] [VALUES="FILE ..."]
	@test -n "$$KUBE_CONTEXT" || { echo "Name the cluster: make deploy CONTEXT=... (see kubectl config get-contexts)" >&2; exit 2; }
	@echo "Deploying $(IMAGE):$(TAG) as $(RELEASE), to namespace $(NAMESPACE) of $$KUBE_CONTEXT"
	@printf '%s\n' "Helm waits in silence, up to 10 minutes, for the pods. To see why one is not ready:" "  $$DESCRIBE"
	@helm upgrade --install $(chart) --kube-context "$$KUBE_CONTEXT" \
		$(apply) --create-namespace --wait --timeout 10m $(ARGS)

manifests: ## print the chart as plain YAML [NAMESPACE=...] [TAG=...] [VALUES="FILE ..."]
	@helm template $(chart) --skip-tests $(ARGS)
