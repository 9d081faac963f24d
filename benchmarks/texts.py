"""Real text embeddings, made from Debian's dict-gcide and wordnet-base and from MiniLM (Reimers and Gurevych, 2020)."""

import gzip
import math
import re
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.workloads import Workload, short_count
from mfpipe.arrays import offsets, tiles

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
WORDNET = Path("/usr/share/wordnet")


def phrases(scratch, n, n_columns=256):
    """Runs of 6 to 12 words of a dictionary, each the mean of its tokens' vectors along their first principal axes."""
    path = scratch / f"phrases-{n}.npy"
    if not path.exists():
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open
        from tokenizers import Tokenizer

        with safe_open(hf_hub_download(MODEL, "model.safetensors"), "np") as weights:
            vectors = weights.get_tensor("embeddings.word_embeddings.weight")
        vectors = vectors - vectors.mean(axis=0)
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, : -n_columns - 1 : -1]
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.no_padding()
        words = _dictionary_words()
        rng, rows = np.random.default_rng(0), np.lib.format.open_memmap(path, "w+", np.float32, (n, n_columns))
        if n < len(words) - 12:
            starts, lengths = rng.choice(len(words) - 12, n, replace=False), rng.integers(6, 13, n)
        else:  # Some runs start at the same word, and differ in length.
            starts, lengths = np.divmod(rng.choice(7 * (len(words) - 12), n, replace=False), 7)
            lengths += 6
        for tile in tiles(n, 100_000):
            runs = [" ".join(words[at : at + length]) for at, length in zip(starts[tile], lengths[tile], strict=True)]
            tokens = [each.ids for each in tokenizer.encode_batch(runs, add_special_tokens=False)]
            counts = np.array([len(each) for each in tokens])
            entries = np.repeat(1 / counts, counts).astype(np.float32), np.concatenate(tokens), offsets(counts)
            rows[tile] = sp.csr_array(entries, shape=(len(runs), len(vectors))) @ vectors
        rows.flush()
    return Workload(f"phrases {short_count(n)}", path, metric="cosine")


def contexts(scratch, n):
    """MiniLM's last hidden state for each token, in passages of 64 tokens drawn from the dictionary."""
    path = scratch / f"contexts-{n}.npy"
    if not path.exists():
        import torch
        from transformers import AutoModel, AutoTokenizer

        tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
        words, n_passages = _dictionary_words(), math.ceil(n / 62)
        starts = 64 * np.random.default_rng(0).choice(len(words) // 64, n_passages, replace=False)
        passages, states = [" ".join(words[at : at + 64]) for at in starts], []
        with torch.inference_mode():
            for tile in tiles(n_passages, 64):
                batch = tokenizer(passages[tile], truncation=True, max_length=64, return_tensors="pt")
                states.append(model(**batch).last_hidden_state[:, 1:-1].flatten(0, 1).numpy())
        np.save(path, np.concatenate(states)[:n])
    return Workload(f"contexts {short_count(n)}", path, metric="cosine")


def sentences(scratch, n):
    """A sample of WordNet's 117,000 definitions (Miller, 1995), labelled by WordNet's own lexicographer files."""
    lines = [
        line
        for kind in ("noun", "verb", "adj", "adv")
        for line in (WORDNET / f"data.{kind}").read_text().splitlines()
        if not line.startswith(" ")
    ]
    lines = [lines[at] for at in np.random.default_rng(0).permutation(len(lines))[:n]]
    path = scratch / f"sentences-{n}.npy"
    if not path.exists():
        np.save(path, _encode([line.partition("| ")[2].partition('; "')[0].strip() for line in lines]))
    labels = np.array([int(line.split()[1]) for line in lines])
    return Workload(f"sentences {short_count(n)}", path, labels=labels, metric="cosine")


def _dictionary_words():
    return re.findall(r"[A-Za-z]+", gzip.decompress(DICTIONARY.read_bytes()).decode("latin-1"))


def _encode(texts):
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    rows = np.empty((len(texts), model.config.hidden_size), np.float32)
    by_length = np.argsort([len(each) for each in tokenizer(texts)["input_ids"]])
    with torch.inference_mode():
        for tile in tiles(len(texts), 256):
            batch = tokenizer([texts[at] for at in by_length[tile]], padding=True, truncation=True, return_tensors="pt")
            states, mask = model(**batch).last_hidden_state, batch["attention_mask"][..., None]
            rows[by_length[tile]] = (states * mask).sum(dim=1) / mask.sum(dim=1)
    return rows
