# What the floor's script does, in Ansible's own modules.
- hosts: all
  gather_facts: false
  become: true
  tasks:
    - ansible.builtin.hostname: {name: "{{ inventory_hostname }}", use: systemd}
    - ansible.builtin.blockinfile: {path: /etc/hosts, block: "{{ cluster.hosts }}"}
    - ansible.builtin.user: {name: cluster, shell: /bin/bash}
    - ansible.builtin.file: {path: /home/cluster/.ssh, state: directory, owner: cluster, group: cluster, mode: "700"}
    # blockinfile is pipelined; copy is not, and would take several SSH sessions per file.
    - ansible.builtin.blockinfile:
        path: /home/cluster/.ssh/{{ item.name }}
        block: "{{ item.text }}"
        create: true
        owner: cluster
        group: cluster
        mode: "600"
      loop:
        - {name: authorized_keys, text: "{{ cluster.public }}"}
        - {name: config, text: StrictHostKeyChecking accept-new}
      loop_control: {label: "{{ item.name }}"}
    - ansible.builtin.copy:
        {dest: /home/cluster/.ssh/id_ed25519, content: "{{ cluster.private }}", owner: cluster, group: cluster, mode: "600"}
    - ansible.builtin.shell:
        cmd: mknod -m 666 /dev/nvidia0 c 195 0 && mknod -m 666 /dev/nvidiactl c 195 255
        creates: /dev/nvidiactl
