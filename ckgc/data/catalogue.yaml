# Paths are owner/repository/commit/… on GitHub. The terms of Freebase, WordNet, UMLS and Wikidata apply.

# From Yao et al., KG-BERT: BERT for Knowledge Graph Completion, 2019.
names:
  - &freebase
    entity2text.txt: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/FB15k-237/entity2text.txt
    relation2text.txt: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/FB15k-237/relation2text.txt
  - &wordnet
    entity2text.txt: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/WN18RR/entity2text.txt
    relation2text.txt: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/WN18RR/relation2text.txt
  - &umls
    entity2text.txt: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/umls/entity2text.txt
    relation2text.txt: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/umls/relation2text.txt

benchmarks:
  ENTITY:
    credit: "Cui et al., Lifelong Embedding Learning and Transfer for Growing Knowledge Graphs, AAAI 2023"
    sessions: 5
    facts: seukgcode/FastKGE/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/ENTITY
    names: *freebase
    sha256: 6c8481b67d2c3e793812fcb8026c59a49148f10ef99d5ae7eb69b275983d5fba
  RELATION:
    credit: "Cui et al., Lifelong Embedding Learning and Transfer for Growing Knowledge Graphs, AAAI 2023"
    sessions: 5
    facts: seukgcode/FastKGE/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/RELATION
    names: *freebase
    sha256: d5463daa034a5f43a6009c936a599b3598127fdc88283c53d4b2cdc3aa96ea65
  FACT:
    credit: "Cui et al., Lifelong Embedding Learning and Transfer for Growing Knowledge Graphs, AAAI 2023"
    sessions: 5
    facts: seukgcode/FastKGE/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/FACT
    names: *freebase
    sha256: 06709db41cd9f9ca1ac4dc5efe5c4f0f676b4362bfcc3b45c9e64777cd124d7f
  HYBRID:
    credit: "Cui et al., Lifelong Embedding Learning and Transfer for Growing Knowledge Graphs, AAAI 2023"
    sessions: 5
    facts: seukgcode/FastKGE/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/HYBRID
    names: *freebase
    sha256: d970d2ab924952425582456716faf3799615dc93a41ffbbdb21664f0e9cd0352
  FB_CKGE:
    credit: "Liu et al., Fast and Continual Knowledge Graph Embedding via Incremental LoRA, IJCAI 2024"
    sessions: 5
    facts: seukgcode/FastKGE/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/FB_CKGE
    names: *freebase
    sha256: 17c7d6ccc0bbf333e7fa504486f28a0bc0dfba3ea7cbf8bddc31f5e1e206eaa7
  WN_CKGE:
    credit: "Liu et al., Fast and Continual Knowledge Graph Embedding via Incremental LoRA, IJCAI 2024"
    sessions: 5
    facts: seukgcode/FastKGE/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/WN_CKGE
    names: *wordnet
    sha256: 96996943453818ea8ee8fb9058a5b09863bd6695cffbf19ea274e9b3ff227a52
  GraphEqual:
    credit: "Liu et al., Towards Continual Knowledge Graph Embedding via Incremental Distillation, AAAI 2024"
    sessions: 5
    facts: yayayacc/Dynamic-Embedding/d40a6031c8a1eb8dae15454b9b4da7ac2c41c7f9/data/graph_equal
    names: *freebase
    sha256: f1fa295b7b45882e640f72b34a220e7611f7bee389fc5ffcec3f357fc87a3fc9
  GraphHigher:
    credit: "Liu et al., Towards Continual Knowledge Graph Embedding via Incremental Distillation, AAAI 2024"
    sessions: 5
    facts: yayayacc/Dynamic-Embedding/d40a6031c8a1eb8dae15454b9b4da7ac2c41c7f9/data/graph_higher
    names: *freebase
    sha256: 00324d6adf697af9697c1e3f3c1d28ebd5a756d9a83223f99766d03458914d47
  GraphLower:
    credit: "Liu et al., Towards Continual Knowledge Graph Embedding via Incremental Distillation, AAAI 2024"
    sessions: 5
    facts: yayayacc/Dynamic-Embedding/d40a6031c8a1eb8dae15454b9b4da7ac2c41c7f9/data/graph_lower
    names: *freebase
    sha256: a4bce39c08cdb945c40f50d0cd0d9790f926e783aaaaac81004bdbaa5c1b9167
  PS-CKGE-4_1:
    credit: "Rethinking Continual Knowledge Graph Embedding: Benchmarks and Analysis, SIGIR 2025"
    sessions: 2
    facts: AAnonymousName/CKGE-Benchmark/cfce11360dc5c9c2eba28a51d1bab5013936a83f/data/PS-CKGE/PS-CKGE-4_1
    names: *freebase
    sha256: d00955e16210bbfc250316fd31ebd733fae3815e89472c640b9d0c1a038f2a8e
  PS-CKGE-3_1_1:
    credit: "Rethinking Continual Knowledge Graph Embedding: Benchmarks and Analysis, SIGIR 2025"
    sessions: 3
    facts: AAnonymousName/CKGE-Benchmark/cfce11360dc5c9c2eba28a51d1bab5013936a83f/data/PS-CKGE/PS-CKGE-3_1_1
    names: *freebase
    sha256: 2f8ce27b5afdb019d13317c40fb51ae7058961914e0ef7b8d4b4a33e2948ca77
  FACT_star-3_2:
    credit: "Rethinking Continual Knowledge Graph Embedding: Benchmarks and Analysis, SIGIR 2025"
    sessions: 2
    facts: AAnonymousName/CKGE-Benchmark/cfce11360dc5c9c2eba28a51d1bab5013936a83f/data/FACT_star/FACT_star-3_2
    names: *freebase
    sha256: 4013a0575fd0ab52716be76f96d9aac48e9f17b903a1ed371b3981f13dfa44ac
  FACT_star-4_1:
    credit: "Rethinking Continual Knowledge Graph Embedding: Benchmarks and Analysis, SIGIR 2025"
    sessions: 2
    facts: AAnonymousName/CKGE-Benchmark/cfce11360dc5c9c2eba28a51d1bab5013936a83f/data/FACT_star/FACT_star-4_1
    names: *freebase
    sha256: af7e30fe8ed952a19be5900ffb165e25fd5b27b17f40f145c8df9e2c61bd2e2d
  FACT_star-3_1_1:
    credit: "Rethinking Continual Knowledge Graph Embedding: Benchmarks and Analysis, SIGIR 2025"
    sessions: 3
    facts: AAnonymousName/CKGE-Benchmark/cfce11360dc5c9c2eba28a51d1bab5013936a83f/data/FACT_star/FACT_star-3_1_1
    names: *freebase
    sha256: 2f23612c2c7dfe46055949feb8be0a728cb5bc3b142cd7f96d4e91c2fbcb5813
  FB15k-237:
    credit: "Toutanova and Chen, Observed versus Latent Features for Knowledge Base and Text Inference, 2015"
    sessions: 1
    facts: AAnonymousName/CKGE-Benchmark/cfce11360dc5c9c2eba28a51d1bab5013936a83f/RuleC/FB15k-237
    names: *freebase
    sha256: d8f3c3a8567a1369a0c4d4b9501a0207e490462ab23919351c0dfd6ec93f4dc4
  WN18RR:
    credit: "Dettmers et al., Convolutional 2D Knowledge Graph Embeddings, AAAI 2018"
    sessions: 1
    facts: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/WN18RR
    splits: {train.txt: train.tsv, valid.txt: dev.tsv, test.txt: test.tsv}
    names: *wordnet
    sha256: 8e1d360b3ea8cd160633cebe5021435399e00ef2a20fd9bb7603a77adc3a6312
  UMLS:
    credit: "Kok and Domingos, Statistical Predicate Invention, ICML 2007; the split of Dettmers et al."
    sessions: 1
    facts: yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/umls
    splits: {train.txt: train.tsv, valid.txt: dev.tsv, test.txt: test.tsv}
    names: *umls
    sha256: 8edd644270e292e12e0db169a2ab0048ef9b5a60cf40ef7fa879f73142a7c8e5
  FB15k-237N:
    credit: "Lv et al., Do Pre-trained Models Benefit Knowledge Graph Completion?, Findings of ACL 2022"
    sessions: 1
    facts: THU-KEG/PKGC/717d09bc1dd00ca0f38419bc82887fa67bc85ea6/dataset/FB15K-237-N
    names:
      entity2text.txt: THU-KEG/PKGC/717d09bc1dd00ca0f38419bc82887fa67bc85ea6/dataset/FB15K-237-N/entity2label.txt
      relation2label.json: THU-KEG/PKGC/717d09bc1dd00ca0f38419bc82887fa67bc85ea6/dataset/FB15K-237-N/relation2label.json
    sha256: 61509771fc7b9219621a067d8a6507ad0618070833aea959ddc02c7bba9a14ec
  Wiki27K:
    credit: "Lv et al., Do Pre-trained Models Benefit Knowledge Graph Completion?, Findings of ACL 2022"
    sessions: 1
    facts: THU-KEG/PKGC/717d09bc1dd00ca0f38419bc82887fa67bc85ea6/dataset/Wiki27K
    names:
      entity2text.txt: THU-KEG/PKGC/717d09bc1dd00ca0f38419bc82887fa67bc85ea6/dataset/Wiki27K/entity2label.txt
      relation2label.json: THU-KEG/PKGC/717d09bc1dd00ca0f38419bc82887fa67bc85ea6/dataset/Wiki27K/relation2label.json
    sha256: e41f2e90fac74810d4f9a5f7cf4744790cc75bfeb103e4ad767fce0c5cad472d
