"""What to send. Match the weights to your real traffic; capacity.toml sets the rate.

It writes, and leaves its books behind: do not aim it at data that matters.
"""

import random

from gevent.lock import Semaphore
from locust import FastHttpUser, task

BOOK = {"title": "Load test", "author": "Headroom"}
REVIEW = {"rating": 4, "text": "Holds up well under pressure."}
SEED_BOOKS = 100

book_ids: list[int] = []
seeding = Semaphore()


class Reader(FastHttpUser):
    def on_start(self) -> None:
        """Neither paced nor measured. The first user makes the seed data for all."""
        with seeding:
            while len(book_ids) < SEED_BOOKS:
                reply = self.client.post("/books", json=BOOK)
                if reply.status_code != 201:
                    raise RuntimeError(f"seeding failed: POST /books gave {reply.status_code}")
                book_ids.append(reply.json()["id"])
                self.write_review()

    @task(10)
    def read_book(self) -> None:
        self.client.get(f"/books/{random.choice(book_ids)}", name="/books/{id}")

    @task(4)
    def list_books(self) -> None:
        self.client.get(f"/books?after={random.choice(book_ids)}", name="/books")

    @task(3)
    def list_reviews(self) -> None:
        self.client.get(f"/books/{random.choice(book_ids)}/reviews", name="/books/{id}/reviews")

    @task(1)
    def write_review(self) -> None:
        url = f"/books/{random.choice(book_ids)}/reviews"
        self.client.post(url, json=REVIEW, name="/books/{id}/reviews")

    @task(1)
    def create_book(self) -> None:
        self.client.post("/books", json=BOOK)

    @task(1)
    def update_book(self) -> None:
        change = BOOK | {"title": f"Load test {random.randrange(1000)}"}
        self.client.put(f"/books/{random.choice(book_ids)}", json=change, name="/books/{id}")
