---
# Runs one matrix on many Xen hosts, and reports on them together. See docs/host.md.
#
#   ansible-playbook -i INVENTORY xen-configs/hosts.yml -e matrix=xpti.toml -e image=IMAGE
#
# Every host boots every variant, so a difference between hosts cannot be mistaken for a difference
# between variants. The playbook asks before it reboots, unless you give -e reboot=true. Running it
# again resumes a run that stopped.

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

    - name: Take a digest of the inputs
      ansible.builtin.shell:
        cmd: >-
          set -o pipefail;
          { echo {{ [rounds | default(2) | int, options | default('')] | to_json | quote }};
          cat {{ matrix | quote }} {{ program | quote }} | sha256sum;
          for folder in {{ [files | default(''), image | default('')] | select | map('quote') | join(' ') }}; do
          (cd "$folder" && find -L . -type f -print0 | LC_ALL=C sort -z | xargs -0r sha256sum) || exit;
          done; } | sha256sum | cut -c-64
        chdir: "{{ here }}"
        executable: /bin/bash
      delegate_to: localhost
      become: false
      register: inputs
      changed_when: false

    # `raw` disturbs a host that is measuring far less than a Python module would.
    - name: Look for an earlier run
      ansible.builtin.raw: >-
        cd {{ place | quote }} 2>/dev/null && test -e run/plan.json &&
        { bin/{{ program | basename | quote }} status run | head -n 1 | grep -o '^[a-z][a-z]*' || echo unknown; } &&
        cat inputs.sha256
      register: earlier
      changed_when: false
      failed_when: false

    - name: Note its state
      ansible.builtin.set_fact:
        state: "{{ earlier.stdout_lines[0] | default('new') }}"

    - name: Check that its inputs have not changed
      ansible.builtin.assert:
        quiet: true
        that: state == 'new' or state != 'unknown' and inputs.stdout in earlier.stdout_lines
        fail_msg: >-
          The run in {{ place }} was not made from this matrix, these files, this image, this tool and these options.
          Give another `out` for a new run, or put the inputs back.

    - name: Ask once before any reboot
      ansible.builtin.pause:
        prompt: "Reboot {{ rebooting | join(', ') }} for every boot of the run, starting now? [y/N]"
      vars:
        rebooting: >-
          {{ ansible_play_hosts | map('extract', hostvars) | selectattr('state', 'in', ['new', 'stopped'])
          | map(attribute='inventory_hostname') | list }}
      register: answer
      when: rebooting | length > 0 and not reboot | default(false) | bool

    - name: Stop unless the answer was yes
      ansible.builtin.assert:
        quiet: true
        that: >-
          state not in ['new', 'stopped'] or reboot | default(false) | bool
          or answer.user_input | default('') | trim | lower in ['y', 'yes']
        fail_msg: Nothing was changed. Where there is no terminal to ask on, give -e reboot=true.

    - name: Make a folder that only root can read
      ansible.builtin.file:
        path: "{{ place }}"
        state: directory
        mode: "0700"
      when: state == 'new'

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
      when: state == 'new' and item.from | length > 0

    # The reboot can cut the connection, and ssh then retries, so this command must be safe to repeat.
    - name: Start or resume
      ansible.builtin.raw: >-
        cd {{ place | quote }} &&
        if [ ! -e run/plan.json ]; then
        echo {{ inputs.stdout }} >inputs.sha256 &&
        bin/{{ program | basename | quote }} run matrix/{{ matrix | basename | quote }} --out run --yes
        --boots {{ rounds | default(2) | int }} --host {{ inventory_hostname | quote }}
        {{ '--image image' if image is defined else '' }} {{ options | default('') }};
        elif bin/{{ program | basename | quote }} status run | head -n 1 | grep -q '^stopped'; then
        bin/{{ program | basename | quote }} resume run --yes;
        fi
      when: state in ['new', 'stopped']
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
        and (not (status.stdout | from_json).in_variant or (status.stdout | from_json).state == 'aborted'
        or '--stay' in options | default(''))

    - name: Pack the results
      ansible.builtin.raw: cd {{ place | quote }} && tar -czf run.tar.gz -C run --exclude=./work .
      changed_when: false

    - name: Make a private folder for them
      ansible.builtin.file:
        path: "{{ results_here }}"
        state: directory
        mode: "0700"
      delegate_to: localhost
      become: false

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
        fail_msg: >-
          {{ 'It was aborted, and is left alone; `xptibench resume` on the host goes on with it.'
          if (status.stdout | from_json).state == 'aborted'
          else 'It stopped early; running this again resumes it. ' ~ (status.stdout | from_json).reason }}
        success_msg: "The report is {{ results_here }}/report.html"
