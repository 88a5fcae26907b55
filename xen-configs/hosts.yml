---
# Runs one matrix on many Xen hosts, and reports on them together. See docs/host.md.
#
#   ansible-playbook -i INVENTORY xen-configs/hosts.yml -e matrix=xpti.toml -e image=IMAGE
#
# Each host boots every variant in each of its rounds, so no difference between hosts can pass for
# a difference between variants. Running this again resumes.

- name: Start the matrix on each host
  hosts: all
  gather_facts: false
  become: "{{ ansible_user | default('') != 'root' }}"
  vars:
    here: "{{ lookup('ansible.builtin.env', 'PWD') }}"
    ansible_ssh_retries: "{{ [patience | default(60) | int, 10] | min }}"
    ansible_ssh_extra_args: -o ServerAliveInterval=30
  tasks:
    - name: Check the settings
      ansible.builtin.assert:
        quiet: true
        that:
          - matrix is defined
          - rounds | default(2) | int >= 2
        fail_msg: Give -e matrix=FILE. Each host needs two rounds or more, to show its own noise.

    - name: Name the files
      ansible.builtin.set_fact:
        program: "{{ [here, tool | default(playbook_dir ~ '/../dist/xptibench')] | path_join }}"
        results_here: "{{ [here, out | default('xptibench-runs/' ~ stem)] | path_join }}"
        place: "{{ remote | default('/var/lib/xptibench') }}/{{ out | default(stem) | regex_replace('/+$', '') | basename }}"
      vars:
        stem: "{{ matrix | basename | splitext | first }}"

    # `raw` costs a host that is measuring far less than a module would.
    - name: Look for an earlier run
      ansible.builtin.raw: test -e {{ place | quote }}/run/plan.json
      register: earlier
      changed_when: false
      failed_when: false

    - name: Copy the tool, the matrix and what it needs
      ansible.builtin.copy:
        src: "{{ [here, item.from] | path_join }}"
        dest: "{{ place }}/{{ item.to }}"
        mode: preserve
      loop:
        - { from: "{{ program }}", to: bin/ }
        - { from: "{{ (files ~ '/') if files is defined else '' }}", to: matrix/ }
        - { from: "{{ matrix }}", to: matrix/ }
        - { from: "{{ (image ~ '/') if image is defined else '' }}", to: image/ }
      when: earlier.rc != 0 and item.from | length > 0

    # The reboot can cut the connection, and ssh then tries again: this is safe to repeat.
    - name: Start or resume
      ansible.builtin.raw: >-
        cd {{ place | quote }} &&
        if [ ! -e run/plan.json ]; then
        bin/{{ program | basename | quote }} run matrix/{{ matrix | basename | quote }} --out run --yes
        --boots {{ rounds | default(2) | int }} --host {{ inventory_hostname | quote }}
        {{ '--image image' if image is defined else '' }} {{ options | default('') }};
        elif bin/{{ program | basename | quote }} status run | head -n 1 | grep -Eq '^(stopped|aborted)'; then
        bin/{{ program | basename | quote }} resume run --yes;
        fi
      register: started
      changed_when: "'Rebooting' in started.stdout"

- name: Wait for each host, and fetch its results
  hosts: all
  gather_facts: false
  become: "{{ ansible_user | default('') != 'root' }}"
  vars:
    ansible_ssh_retries: "{{ patience | default(60) }}"
    ansible_ssh_extra_args: -o ServerAliveInterval=30
  tasks:
    - name: Wait until the run has ended and the host is on its usual entry
      ansible.builtin.raw: cd {{ place | quote }} && bin/{{ program | basename | quote }} status run --format json
      register: status
      changed_when: false
      delay: "{{ poll_seconds | default(120) }}"
      retries: "{{ (hours | default(48) | float * 3600 / poll_seconds | default(120) | int) | int }}"
      until: >-
        status.rc == 0 and (status.stdout | from_json).state != 'running'
        and not (status.stdout | from_json).in_variant

    - name: Pack the results
      ansible.builtin.raw: cd {{ place | quote }} && tar -czf run.tar.gz -C run --exclude=./work .
      changed_when: false

    - name: Fetch them
      ansible.builtin.fetch:
        src: "{{ place }}/run.tar.gz"
        dest: "{{ results_here }}/{{ inventory_hostname }}/run.tar.gz"
        flat: true

    - name: Unpack them
      ansible.builtin.unarchive:
        src: "{{ results_here }}/{{ inventory_hostname }}/run.tar.gz"
        dest: "{{ results_here }}/{{ inventory_hostname }}"
        remote_src: true
        extra_opts: [--no-same-owner]
      delegate_to: localhost
      become: false

    - name: Report on every host that has results
      ansible.builtin.command:
        argv: "{{ [program, 'report', '--output', results_here ~ '/' ~ item] + folders }}"
      vars:
        folders: "{{ ansible_play_hosts | map('regex_replace', '^', results_here ~ '/') | list }}"
      loop: [report.html, report.txt]
      delegate_to: localhost
      become: false
      run_once: true  # noqa: run-once[task]
      changed_when: true

    - name: Check that the run finished
      ansible.builtin.assert:
        quiet: true
        that: (status.stdout | from_json).state == 'finished'
        fail_msg: "It stopped early; running this again resumes it. {{ (status.stdout | from_json).reason }}"
        success_msg: "The report is {{ results_here }}/report.html"
