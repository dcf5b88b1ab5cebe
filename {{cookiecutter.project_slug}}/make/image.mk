.PHONY: image

# Put your registry in front, as in registry.example.com/{{ cookiecutter.project_slug }}.
IMAGE ?= {{ cookiecutter.project_slug }}
TAG ?= $(shell git describe --always --dirty 2>/dev/null || echo dev)

image: ## build the container image [IMAGE=...] [TAG=...] [BASE_IMAGE=...]
	docker build $(if $(BASE_IMAGE),--build-arg "BASE_IMAGE=$(BASE_IMAGE)") --tag "$(IMAGE):$(TAG)" .
	@echo "Built $(IMAGE):$(TAG)"
