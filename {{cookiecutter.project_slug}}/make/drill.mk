{% if cookiecutter.kubernetes -%}
.PHONY: drill load-image

DRILL ?= scale
PODS ?= 1
LOAD_IMAGE ?= $(IMAGE)-load
# The chart's name for the Deployment.
DEPLOYMENT ?= $(if $(findstring {{ cookiecutter.project_slug }},$(RELEASE)),$(RELEASE),$(RELEASE)-{{ cookiecutter.project_slug }})
drill: export KUBE_CONTEXT = $(CONTEXT)

in_cluster = --context "$$KUBE_CONTEXT" --namespace "$(NAMESPACE)" --deployment "$(DEPLOYMENT)" \
	$(if $(URL),,--in-cluster "$(PODS)" --image "$(LOAD_IMAGE):$(TAG)")

drill: install-loadtest ## rehearse, on compose or with CONTEXT=... [DRILL=scale|kill|rollout|autoscale] [ARGS=...]
	@exec $(HEADROOM) drill $(DRILL) $(if $(CONTEXT),$(in_cluster),--compose compose.yaml) \
		$(if $(URL),--base-url "$$URL") $(PROCESSES) $(ARGS)

load-image: $(FOLLOW) ## build the image that sends load inside a cluster [IMAGE=...] [TAG=...]
	@$(call mirror,loadtest)
	docker build $(if $(BASE_IMAGE),--build-arg "BASE_IMAGE=$(BASE_IMAGE)") --tag "$(LOAD_IMAGE):$(TAG)" loadtest
	@echo "Built $(LOAD_IMAGE):$(TAG)"
{%- else -%}
.PHONY: drill

DRILL ?= scale

drill: install-loadtest ## rehearse on the running compose project [DRILL=scale|kill] [ARGS=...]
	@exec $(HEADROOM) drill $(DRILL) --compose compose.yaml $(if $(URL),--base-url "$$URL") $(PROCESSES) $(ARGS)
{%- endif %}
