"""A pretrained sentence encoder, captured whole and compiled by Inductor. It needs a download of 90 MB."""

import torch
from transformers import AutoModel, AutoTokenizer

import graphlift

NAME = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "How do I make my model run faster?"
ANSWERS = [
    "Compiling a model speeds up both training and inference.",
    "Let the dough rest for an hour before baking.",
    "The last train leaves at midnight.",
]


def embed(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The mean of each sentence's tokens, scaled to length one."""
    tokens = model(**batch).last_hidden_state
    return torch.nn.functional.normalize((tokens * batch["attention_mask"][..., None]).sum(dim=1))


@torch.no_grad()
def main() -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()
    compiled = graphlift.compile(model, backend="inductor", fullgraph=True)
    batch = tokenizer([QUESTION, *ANSWERS], padding=True, return_tensors="pt")
    found, expected = embed(compiled, batch), embed(model, batch)
    torch.testing.assert_close(found, expected)
    print(f"Matches eager: the largest gap is {(found - expected).abs().max():.1e}\n\n{QUESTION}")
    for answer, similarity in zip(ANSWERS, found[1:] @ found[0], strict=True):
        print(f"  {similarity:5.2f}  {answer}")
    print(f"\n{graphlift.explain(compiled)}")


if __name__ == "__main__":
    main()
