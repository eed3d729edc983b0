"""The default StorageClass's provisioner: a new folder for each claim, removed with the claim.

Like the provisioners of kind and k3s, it binds a claim only once a pod needs it, and root owns the folder.
"""

import shutil
from http import HTTPStatus
from urllib.error import HTTPError

from tests.support.rigs.kube_api import NODE

PROVISIONER = "rig.portside.test/folders"
STORAGE_CLASS = {
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": PROVISIONER,
    "volumeBindingMode": "WaitForFirstConsumer",
}
VOLUMES = "/api/v1/persistentvolumes"


def provide(api, root):
    for change, claim in api.watch("/api/v1/persistentvolumeclaims"):
        asked = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
        if change == "DELETED" or asked != PROVISIONER or claim["spec"].get("volumeName"):
            continue
        folder = root / f"pvc-{claim['metadata']['uid']}"
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
        _call_once(api, "POST", VOLUMES, _volume(claim, folder))


def reclaim(api, root):
    for change, volume in api.watch(VOLUMES):
        folder = root / volume["metadata"]["name"]
        if change != "DELETED" and volume["status"].get("phase") == "Released" and folder.is_dir():
            shutil.rmtree(folder)
            _call_once(api, "DELETE", f"{VOLUMES}/{folder.name}")


def _call_once(api, *request):
    try:
        api.call(*request)
    except HTTPError as error:
        if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise


def _volume(claim, folder):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    return {
        "metadata": {"name": folder.name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}},
        "spec": {
            "storageClassName": claim["spec"]["storageClassName"],
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "persistentVolumeReclaimPolicy": "Delete",
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        },
    }
