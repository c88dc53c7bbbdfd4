"""Launches spot nodes with boto3, and sets them up with plain OpenSSH (the floor) or Ansible.

Usage: peer.py floor|ansible NODES IMAGE TYPE SUBNET CLIENT_ADDRESS [PACKAGES MASTERS_PACKAGES], in a folder with `login`
and `user-data`. The floor also installs those packages.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import boto3

HERE = Path(__file__).resolve().parent
# dial.py hands ssh the socket, so waiting costs no extra connection. OpenSSH's default key exchange is heavy on
# the processors, which all nodes share here.
SSH_CONFIG = f"""
User ubuntu
IdentityFile login
StrictHostKeyChecking accept-new
UserKnownHostsFile known_hosts
LogLevel ERROR
KexAlgorithms curve25519-sha256
ProxyUseFdpass yes
ProxyCommand {sys.executable} -IS {HERE}/dial.py %h
"""
SCRIPT = """set -e
echo {name} >/etc/hostname; hostname {name}
echo '{hosts}' >>/etc/hosts
useradd -m -s /bin/bash cluster
umask 77; mkdir ~cluster/.ssh; cd ~cluster/.ssh
echo '{private}' >id_ed25519; echo '{public}' >authorized_keys
echo 'StrictHostKeyChecking accept-new' >config
chown -R cluster: .
mknod -m 666 /dev/nvidia0 c 195 0; mknod -m 666 /dev/nvidiactl c 195 255
"""
INSTALL = """umask 22; export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l NEEDRESTART_SUSPEND=1
apt-get -q update </dev/null; apt-get -q install -y --no-install-recommends {} </dev/null
"""


def floor(addresses: dict[str, str], facts: dict[str, str]) -> None:
    clients = []
    for name, address in addresses.items():
        packages = facts["packages"] + (" " + facts["masters_packages"]) * (name == "node000")
        Path(name).write_text(SCRIPT.format(name=name, **facts) + INSTALL.format(packages) * bool(packages.strip()))
        with open(name) as script:
            clients.append(subprocess.Popen(["ssh", "-F", "ssh_config", address, "sudo bash"], stdin=script))
    assert not any([client.wait() for client in clients])


def ansible(addresses: dict[str, str], facts: dict[str, str]) -> None:
    hosts = {name: {"ansible_host": address} for name, address in addresses.items()}
    variables = {
        "cluster": facts,
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_ssh_common_args": "-F ssh_config",
    }
    Path("inventory.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": variables}}))
    subprocess.run(
        [f"{os.environ['GCLUSTER_CACHE']}/ansible/bin/ansible-playbook", "-i", "inventory.json",
         "--forks", str(len(hosts)), "--timeout", "120", str(HERE / "cluster.yml")],
        env=os.environ | {"ANSIBLE_PIPELINING": "1"}, stdout=sys.stderr, check=True,
    )  # fmt: skip


def main(peer: str, count: str, image: str, kind: str, subnet: str, client: str, packages: str = "", more: str = "") -> None:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "cluster"], check=True)
    Path("ssh_config").write_text(SSH_CONFIG)
    ec2 = boto3.client("ec2")
    group = ec2.create_security_group(GroupName="peer", Description="peer")["GroupId"]
    ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[
        {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": f"{client}/32"}]},
        {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]},
    ])  # fmt: skip
    nodes = ec2.run_instances(
        ImageId=image, InstanceType=kind, MinCount=int(count), MaxCount=int(count), SubnetId=subnet,
        SecurityGroupIds=[group], InstanceMarketOptions={"MarketType": "spot"}, UserData=Path("user-data").read_text(),
    )["Instances"]  # fmt: skip
    while any(node["State"]["Name"] != "running" for node in nodes):
        time.sleep(1)
        nodes = ec2.describe_instances(InstanceIds=[node["InstanceId"] for node in nodes])["Reservations"][0]["Instances"]

    named = {f"node{number:03}": node for number, node in enumerate(nodes)}
    facts = {
        "hosts": "\n".join(f"{node['PrivateIpAddress']} {name}" for name, node in named.items()),
        "private": Path("cluster").read_text(),
        "public": Path("cluster.pub").read_text(),
        "packages": packages,
        "masters_packages": more,
    }
    {"floor": floor, "ansible": ansible}[peer]({name: node["PublicIpAddress"] for name, node in named.items()}, facts)
    # Python's own shutdown is no part of the floor.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
