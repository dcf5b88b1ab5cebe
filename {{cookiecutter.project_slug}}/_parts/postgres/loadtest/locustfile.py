"""What to send. Match the weights to your real traffic; capacity.toml sets the rate.

It reads all over the books that are there, and changes only its own. It leaves those behind, so
do not aim it at data that matters.
"""

import random
from collections import deque

from gevent.lock import Semaphore
from locust import FastHttpUser, task

BOOK = {"title": "Load test", "author": "Headroom"}
REVIEW = {"rating": 4, "text": "Holds up well under pressure."}
OWN_BOOKS = 100

own_ids: list[int] = []
listed_ids: deque[int] = deque(maxlen=1000)  # from the latest pages, as ids may have gaps
starting = Semaphore()


class Reader(FastHttpUser):
    def on_start(self) -> None:
        """Neither paced nor measured. The first user makes the books that all may change."""
        with starting:
            while len(own_ids) < OWN_BOOKS:
                reply = self.client.post("/books", json=BOOK)
                if reply.status_code != 201:
                    raise RuntimeError(f"cannot start: POST /books gave {reply.status_code}")
                own_ids.append(reply.json()["id"])
                listed_ids.append(own_ids[-1])
                self.write_review()

    @task(10)
    def read_book(self) -> None:
        self.client.get(f"/books/{random.choice(listed_ids)}", name="/books/{id}")

    @task(4)
    def list_books(self) -> None:
        page = self.client.get(f"/books?after={random.randrange(own_ids[-1])}", name="/books")
        if page.status_code == 200:
            listed_ids.extend(book["id"] for book in page.json()["items"])

    @task(3)
    def list_reviews(self) -> None:
        self.client.get(f"/books/{random.choice(listed_ids)}/reviews", name="/books/{id}/reviews")

    @task(1)
    def write_review(self) -> None:
        url = f"/books/{random.choice(own_ids)}/reviews"
        self.client.post(url, json=REVIEW, name="/books/{id}/reviews")

    @task(1)
    def create_book(self) -> None:
        self.client.post("/books", json=BOOK)

    @task(1)
    def update_book(self) -> None:
        change = BOOK | {"title": f"Load test {random.randrange(1000)}"}
        self.client.put(f"/books/{random.choice(own_ids)}", json=change, name="/books/{id}")
