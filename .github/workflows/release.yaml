# Publishes a tag such as v0.3.0. The repository needs:
#   the variable REGISTRY, as HOST/PATH; the image goes to REGISTRY/loadaware, the chart to REGISTRY/charts/loadaware
#   the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD, of an account that may push there
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - name: Build the wheel, and the chart with the published image as its default
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          pipx run build --wheel --outdir dist
          yq --inplace '.image.repository = strenv(REGISTRY) + "/loadaware"' deploy/helm/loadaware/values.yaml
          helm package deploy/helm/loadaware --destination dist
      - name: Check that both have the tag's version
        run: ls "dist/loadaware-${GITHUB_REF_NAME#v}-py3-none-any.whl" "dist/loadaware-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}

  publish:
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: dist, path: dist}
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Log in
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
      # The image goes first, so that no published chart names an image that is not there.
      - name: Publish the image
        run: |
          docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 \
            --tag "$REGISTRY/loadaware:${GITHUB_REF_NAME#v}" --push .
      - name: Publish the chart
        run: helm push dist/loadaware-*.tgz "oci://$REGISTRY/charts"
      - name: Publish the wheel and the chart's archive with the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "CHANGELOG.md says what is new, and what to do when you upgrade."
