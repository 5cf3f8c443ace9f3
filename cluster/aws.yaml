# Ray's autoscaler with up to eight 24 GB cards (A10G). See docs/sweeps.md for the commands.
cluster_name: ckgc
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ckgc

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      BlockDeviceMappings: *disk
      # Workers write to the sweep's bucket, so they need a role that may.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

file_mounts:
  ~/ckgc: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv", "**/results"]
setup_commands:
  - pip install --constraint ~/ckgc/constraints.txt ~/ckgc
