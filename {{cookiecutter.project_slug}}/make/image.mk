.PHONY: image

# Put your registry in front, as in registry.example.com/{{ cookiecutter.project_slug }}.
IMAGE ?= {{ cookiecutter.project_slug }}
TAG ?= $(shell git describe --always --dirty 2>/dev/null || echo dev)

# $(call mirror,FOLDER): after `make unvendor`, fetch the packages' repository into the build's
# context, so that the build needs no login. One in a URL would stay in the image.
mirror = if grep -qsE 'https?://[^/" ]+@' pyproject.toml $1/pyproject.toml $1/uv.lock; then \
	echo "A URL in pyproject.toml or uv.lock has a login, which would stay in the image; see docs/containers.md" >&2; exit 2; fi; \
	url=$$(sed -n 's/.*headroom-runtime.* @ git+\(.*\)@.*/\1/p' pyproject.toml); \
	test -z "$$url" || { git init --quiet --bare $1/.mirror \
	&& git -C $1/.mirror fetch --quiet --no-write-fetch-head -- "$$url" '+refs/*:refs/*' \
	&& git config --file $1/.mirror/redirect url./app/.mirror.insteadOf "$$url"; }

image: ## build the container image [IMAGE=...] [TAG=...] [BASE_IMAGE=...]
	@$(call mirror,.)
	docker build $(if $(BASE_IMAGE),--build-arg "BASE_IMAGE=$(BASE_IMAGE)") --tag "$(IMAGE):$(TAG)" .
	@echo "Built $(IMAGE):$(TAG)"
