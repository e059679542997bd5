from onnx_assay import testing


def test_every_public_name_loads_and_is_documented(request):
    page = (request.config.rootpath / "docs" / "testing.md").read_text()
    for name in testing.__all__:
        assert getattr(testing, name).__name__ == name and name in page
