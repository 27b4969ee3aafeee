"""Plugin packages, zipped as any tool would."""

import io
import zipfile

import yaml

SKILL = "---\nname: refunds\ndescription: How to refund.\n---\nCheck the order first.\n"


def zip_of(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def files_of(shop, version="1.0.0", path="stock", **parts):
    descriptor = {
        "plugin": 1,
        "name": "warehouse",
        "version": version,
        "hosts": [shop.host],
        "secrets": [{"name": "shop-token", "description": "From the shop's settings."}],
        "tools": [
            {
                "name": "stock",
                "effect": "read",
                "price": {"call": "0.01"},
                "http": {"method": "GET", "url": f"{shop.url}/{path}"},
                "auth": {"type": "bearer", "secret_id": "shop-token"},
            }
        ],
        **parts,
    }
    return {"plugin.yaml": yaml.safe_dump(descriptor), "skills/refunds/SKILL.md": SKILL}
