# The jobs that may sign or publish run none of the project's code, and install nothing.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.IMAGE_REGISTRY }}

jobs:
  tests:
    uses: ./.github/workflows/tests.yml
    permissions:
      contents: read

  audit:
    uses: ./.github/workflows/audit.yml
    permissions:
      contents: read

  secrets:
    uses: ./.github/workflows/secrets.yml
    permissions:
      contents: read

  image:
    uses: ./.github/workflows/image.yml
    permissions:
      contents: read

  build:
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      image: ${{ steps.build.outputs.image }}
      digest: ${{ steps.build.outputs.digest }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/programs
        with:
          also: syft=1.44.0
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: image
          path: ${{ runner.temp }}
      - run: make .venv/runtime.ok
      - name: Resolve the digests, and build the files
        id: build
        run: |
          digest_of() { skopeo inspect --no-tags --format '{{.Digest}}' "$1"; }
          image="${REGISTRY:?Set the repository variable IMAGE_REGISTRY.}/${GITHUB_REPOSITORY,,}"
          digest=$(digest_of "oci-archive:$RUNNER_TEMP/image.tar")
          others=$(.venv/bin/python -m deploy.release other-images)
          pins=()
          for other in $others; do
            pins+=(--pin "$other@$(digest_of "docker://$other")")
          done
          .venv/bin/python -m deploy.release build --tag "$GITHUB_REF_NAME" \
            --image "$image@$digest" --image-archive "$RUNNER_TEMP/image.tar" "${pins[@]}"
          printf 'image=%s\ndigest=%s\n' "$image" "$digest" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: built
          path: dist/release
          if-no-files-found: error
          retention-days: 7

  # The attestations are not pushed to the registry, where they could leave a tag before the release is finished.
  attest:
    needs: [build, tests, audit, secrets]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: built
          path: release
      - name: Provenance of the files
        id: files
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-checksums: release/SHA256SUMS
      - name: Provenance of the image
        id: image
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ needs.build.outputs.image }}
          subject-digest: ${{ needs.build.outputs.digest }}
      - name: SBOM of the wheel
        id: wheel-sbom
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-path: release/*.whl
          sbom-path: release/wheel.spdx.json
      - name: SBOM of the source
        id: source-sbom
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-path: release/*-source.tar.gz
          sbom-path: release/source.spdx.json
      - name: SBOM of the image
        id: image-sbom
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ needs.build.outputs.image }}
          subject-digest: ${{ needs.build.outputs.digest }}
          sbom-path: release/image.spdx.json
      - name: Add the attestations to the files
        working-directory: release
        env:
          FILES: ${{ steps.files.outputs.bundle-path }}
          IMAGE: ${{ steps.image.outputs.bundle-path }}
          WHEEL_SBOM: ${{ steps.wheel-sbom.outputs.bundle-path }}
          SOURCE_SBOM: ${{ steps.source-sbom.outputs.bundle-path }}
          IMAGE_SBOM: ${{ steps.image-sbom.outputs.bundle-path }}
        run: |
          cp "$FILES" files-provenance.sigstore.json
          cp "$IMAGE" image-provenance.sigstore.json
          cp "$WHEEL_SBOM" wheel-sbom.sigstore.json
          cp "$SOURCE_SBOM" source-sbom.sigstore.json
          cp "$IMAGE_SBOM" image-sbom.sigstore.json
          sha256sum -- *.sigstore.json >>SHA256SUMS
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: attested
          path: release
          if-no-files-found: error
          retention-days: 7

  # As docs/guides/operate/verifying-releases.md tells an operator to, with the released wheel.
  verify:
    needs: [build, attest]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: attested
          path: release
      - name: Check the signature
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh attestation verify release/release.json --bundle release/files-provenance.sigstore.json \
            --repo "$GITHUB_REPOSITORY" --signer-workflow "$GITHUB_REPOSITORY/.github/workflows/release.yml" \
            --source-ref "$GITHUB_REF"
      - name: Install the wheel, and check the files with it
        env:
          IMAGE: ${{ needs.build.outputs.image }}@${{ needs.build.outputs.digest }}
        run: |
          python3 -m venv soit
          soit/bin/pip install --quiet --require-hashes --requirement release/requirements.txt
          soit/bin/pip install --quiet --no-deps release/*.whl
          soit/bin/soit release verify release --tag "$GITHUB_REF_NAME" --commit "$GITHUB_SHA" --image "$IMAGE"

  publish:
    needs: [build, verify]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      IMAGE: ${{ needs.build.outputs.image }}
      DIGEST: ${{ needs.build.outputs.digest }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: attested
          path: release
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: image
      - name: Refuse a git tag that has moved meanwhile
        run: test "$(gh api "repos/$GH_REPO/commits/tags/$GITHUB_REF_NAME" --jq .sha)" = "$GITHUB_SHA"
      - name: Sign in to the registry
        run: skopeo login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Push the image, by digest only
        run: skopeo copy --preserve-digests oci-archive:image.tar "docker://$IMAGE@$DIGEST"
      # It fails if the release exists, so a released version is never replaced.
      - name: Publish the files
        run: |
          gh release create "$GITHUB_REF_NAME" release/* --verify-tag --generate-notes \
            --notes "The image is \`$IMAGE@$DIGEST\`. docs/guides/operate/verifying-releases.md says how to check these files."

  # A job of its own, so that it can be run again by itself.
  tag:
    needs: [build, publish]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.build.outputs.image }}
      DIGEST: ${{ needs.build.outputs.digest }}
    steps:
      - name: Sign in to the registry
        run: skopeo login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Tag the image
        run: skopeo copy --preserve-digests "docker://$IMAGE@$DIGEST" "docker://$IMAGE:${GITHUB_REF_NAME#v}"
