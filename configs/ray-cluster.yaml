# Not a pipeline: this tells Ray's launcher how to make a cluster of machines that you reach by SSH.
# Fill in the addresses and the user, and run `ray up` from the repository's root. See docs/guides/operating.md.
cluster_name: anfray

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: []

auth:
  ssh_user: USER
  ssh_private_key: ~/.ssh/id_ed25519

# On the machines: from this one.
file_mounts:
  ~/anfray-source: .
  ~/anfray-job: configs # The folder with your pipeline, its code and its data.
rsync_exclude: [.git, .venv, .tools, __pycache__, /build, "*.egg-info"]

# Each machine needs rsync, and Python 3.11 or later with venv. Add ,cuda12 or ,cuda13 to `jobs` for GPUs.
setup_commands:
  - test -e ~/anfray-venv/bin/pip || python3 -m venv ~/anfray-venv
  - cd ~/anfray-source && rm -rf build && ~/anfray-venv/bin/pip install --quiet -c requirements/dev.txt -c requirements/jobs.txt ".[jobs]"
  - grep -q anfray-venv ~/.bashrc || echo 'export PATH=~/anfray-venv/bin:$PATH' >>~/.bashrc

# `ray stop` ends every Ray process of this user on the machine. The launcher brings the cluster's token.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
