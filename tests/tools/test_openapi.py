import pytest
import yaml

from tests.support.furniture import SHOP_TOKEN
from tests.support.openapi import bring

PET = {"$ref": "#/components/schemas/Pet"}


@pytest.fixture
def document(shop):
    def takes(media, schema=PET):
        return {"requestBody": {"required": True, "content": {media: {"schema": schema}}}}

    search = [
        {"in": "query", "name": "tag", "schema": {"type": "array", "items": {"type": "string"}}},
        {
            "in": "query",
            "name": "page[size]",
            "schema": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
        },
        {"in": "header", "name": "X-Region", "schema": {"type": "string"}},
    ]
    pet = {
        "id": {"type": "integer", "readOnly": True},
        "name": {"type": "string"},
        "owner": {"type": "string", "nullable": True},
        "mother": PET,
    }
    return {
        "openapi": "3.0.3",
        "servers": [{"url": f"{shop.url}/{{version}}", "variables": {"version": {"default": "v1"}}}],
        "paths": {
            "/pets": {
                "get": {"operationId": "listPets", "summary": "List pets.", "parameters": search},
                "post": {"operationId": "addPet", **takes("application/json")},
                "put": {"operationId": "far", **takes("application/json", {"$ref": f"{shop.url}/pet.json"})},
            },
            "/pets/{pet-id}": {
                "parameters": [{"in": "path", "name": "pet-id", "schema": {"type": "string"}}],
                "delete": {},
                "put": {"operationId": "photo", **takes("image/png")},
            },
        },
        "components": {"schemas": {"Pet": {"type": "object", "required": ["id", "name"], "properties": pet}}},
    }


def test_listing_says_what_cannot_be_imported_and_fetches_nothing(api, shop, document):
    found = {one["id"]: one["problem"] for one in bring(api, yaml.safe_dump(document))}

    assert {name for name, problem in found.items() if not problem} == {
        "listPets",
        "addPet",
        "DELETE /pets/{pet-id}",
        "photo",
    }
    assert "outside the document" in found["far"]
    assert (shop.received, len(api.all("/tools"))) == ([], 2)


def test_a_pattern_that_is_not_text_is_ignored_with_a_warning(api, document):
    for name, pattern in (("long", "|".join(map(str, range(300)))), ("number", 5)):
        code = {"name": "code", "in": "query", "schema": {"type": "string", "pattern": pattern}}
        document["paths"][f"/{name}"] = {"get": {"operationId": name, "parameters": [code]}}

    found = {one["id"]: one["warnings"] for one in bring(api, document, "long", "number")}

    assert (found["long"], found["number"]) == ([], ["A schema's pattern, 5, is not valid and is ignored."])


def test_the_chosen_operations_send_what_the_description_says(api, shop, document):
    auth = {"type": "bearer", "secret_id": "shop-token"}
    bring(api, document, "listPets", "addPet", "DELETE /pets/{pet-id}", auth=auth)
    pet = {"name": "{{ args }}", "owner": None, "mother": {"name": "Rex"}}

    api.invoke("listPets")
    api.invoke("listPets", {"tag": ["a b", "c&d"], "page_size_": 5, "X-Region": "eu"})
    api.invoke("addPet", {"body": pet})
    api.invoke("DELETE_pets_pet-id", {"pet-id": "a/b"})

    bare, search, added, deleted = shop.received
    assert (bare.path, bare.headers["X-Region"]) == ("/v1/pets", None)
    assert (search.path, search.headers["X-Region"]) == (
        "/v1/pets?tag=a%20b&tag=c%26d&page%5Bsize%5D=5",
        "eu",
    )
    assert (added.json, added.headers["Authorization"]) == (pet, f"Bearer {SHOP_TOKEN}")
    assert (deleted.method, deleted.path, deleted.body) == ("DELETE", "/v1/pets/a%2Fb", b"")
    assert [api.get(f"/tools/{name}")["effect"] for name in ("listPets", "addPet")] == ["read", "write"]
    for name, arguments in (
        ("addPet", {"body": {"name": "a", "mother": {}}}),
        ("listPets", {"page_size_": 0}),
    ):
        assert api.invoke(name, arguments).status_code == 400


def test_it_is_all_or_nothing_and_overwrites_only_when_told(api, document):
    body = {"document": document, "operations": ["listPets", "far"]}
    assert api.refused("POST", "/imports/openapi", body)["details"]["field"] == "operations[1]"

    document["paths"]["/pets"]["get"]["operationId"] = "lookup"
    body["operations"] = ["addPet", "lookup"]
    assert api.refused("POST", "/imports/openapi", body)["status"] == 409
    assert len(api.all("/tools")) == 2
    assert bring(api, document, "lookup", prefix="pets_")[0]["name"] == "pets_lookup"
    assert bring(api, document, "lookup", replace=True)[0]["action"] == "updated"


@pytest.mark.parametrize(
    ("document", "said"), [({"swagger": "2.0"}, "no operations"), ("a: [", "document"), (7, "OpenAPI 3")]
)
def test_another_document_gets_a_clear_error(api, document, said):
    assert said in api.refused("POST", "/imports/openapi", {"document": document})["message"]


def test_this_products_own_description_imports_whole(api, shop):
    document = api.get("/openapi.json")

    usable = [one["id"] for one in bring(api, document, base_url=shop.url) if not one["problem"]]
    left_out = {one["path"] for one in bring(api, document, *usable, base_url=shop.url) if not one["action"]}

    assert left_out == set()


def test_objects_lists_and_files_are_sent_in_the_style_that_is_described(api, shop, document):
    parameters = [
        {
            "in": "query",
            "name": "paging",
            "schema": {"type": "object", "properties": {"page": {"type": "integer"}}},
        },
        {"in": "query", "name": "ids", "explode": False, "schema": {"type": "array", "nullable": True}},
        {"in": "query", "name": "word", "schema": {"type": "string", "pattern": r"^\p{L}+$"}},
        {"in": "header", "name": "Accept-Encoding", "schema": {"type": "string"}},
    ]
    form = {
        "allOf": [PET],
        "required": ["id"],
        "properties": {"scan": {"type": "string", "format": "binary"}},
    }
    document["paths"]["/scans"] = {
        "post": {
            "operationId": "scan",
            "parameters": parameters,
            "requestBody": {"content": {"multipart/form-data": {"schema": form}}},
        },
        "get": {"operationId": "odd", "parameters": [{"in": "path", "name": 5}]},
    }

    assert "malformed" in {one["id"]: one["problem"] for one in bring(api, document, "scan")}["odd"]
    api.invoke(
        "scan",
        {
            "paging": {"page": 2},
            "ids": [1, 2],
            "body": {"name": "Rex", "scan": {"filename": "a.txt", "content": "x"}},
        },
    )

    [sent] = shop.received
    assert (sent.path, b'filename="a.txt"' in sent.body) == ("/v1/scans?page=2&ids=1,2", True)
