"""`Server` for S3. A folder is a prefix, and is there for as long as an object is below it.

An object appears whole or not at all, so a draft needs no name: it is a multipart upload that has yet to be completed.
"""

import contextlib
import hashlib
import json
import math
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any

from filecue_backends.blocking.threads import Threads
from filecue_backends.endpoint import AS_NEW, Blocks, Changed, Kept, Refused
from filecue_backends.filesystem import Observation, Stat, Unreachable
from filecue_backends.remote.s3_client import Access, Client, ConditionFailed
from filecue_backends.remote.server import ABSENT, SECOND, Contents, is_a_name, stat_at
from filecue_backends.urls import root_of

_BLOCK = 1 << 20
_PART, _COPIED_PART, _MOST_PARTS = 8 << 20, 256 << 20, 9000
_TAG = "filecue"  # In an object's metadata.
_KEPT_IN_A_COPY = ["CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"]
_KEPT_IN_A_COPY += ["ServerSideEncryption", "SSEKMSKeyId"]

_Reply = Mapping[str, Any]
_Part = Callable[[Any, _Reply], str]  # It gets the client and what names the part, and returns the part's ETag.


def _stat(found: _Reply, size: str = "ContentLength") -> Stat:
    """Only a listing has the time to less than a second. The fraction of the mtime stands for the ETag instead."""
    mark = int.from_bytes(hashlib.blake2s(found.get("ETag", "").strip('"').encode(), digest_size=8).digest())
    return stat_at(int(found["LastModified"].timestamp()), found[size], mark % SECOND)


def _object(url: str) -> dict[str, str]:
    root = root_of(url)
    return {"Bucket": root.removeprefix("s3://"), "Key": url[len(root) + 1 :]}


class S3Server:
    """`Server` has the contracts. A ticket has the id of the upload, and the ETags of its parts."""

    lists_every_name = True
    stats_miss_rewrites = False
    may_lose_a_draft = True  # MinIO does, when it is killed.
    has_folders = False

    def __init__(self, access: Access, threads: Threads) -> None:
        self._client, self.timeout = Client(access, threads), access.timeout

    @property
    def heard(self) -> float:
        return self._client.heard

    async def close(self) -> None:
        await self._client.close()

    # Looking

    async def _page(self, prefix: str, **more: Any) -> _Reply:
        bucket, key = _object(prefix).values()
        try:
            page: _Reply = await self._client.call(lambda s3: s3.list_objects_v2(Bucket=bucket, Prefix=key, **more))
        except FileNotFoundError as error:
            raise Unreachable(str(error)) from None
        if "IsTruncated" not in page:  # Another web server's page must not pass for an empty bucket.
            raise Unreachable("its answer is no S3 listing")
        return page

    async def contents(self, folder: str, limit: float = math.inf) -> Contents | None:
        found, is_there, more = Contents({}, [], []), folder == root_of(folder), {"Delimiter": "/"}
        start = len(_object(folder + "/")["Key"])
        while True:
            page = await self._page(folder + "/", **more)
            for one in page.get("Contents", ()):
                is_there = True  # Also for the empty object by which a console makes a folder.
                if (name := one["Key"][start:]) and is_a_name(name):
                    found.files[name] = _stat(one, "Size")
            for one in page.get("CommonPrefixes", ()):
                is_there = True
                if is_a_name(name := one["Prefix"][start:-1]):  # It is empty for a key with two slashes in a row.
                    found.folders.append(name)
            if not page["IsTruncated"] or sum(map(len, found)) >= limit:
                return found if is_there else None
            found.require_bounds()
            if (token := page.get("NextContinuationToken")) in (None, "", more.get("ContinuationToken")):
                raise Unreachable("its listing broke off")
            more["ContinuationToken"] = token

    async def _head(self, path: str) -> _Reply:
        head: _Reply = await self._client.call(lambda s3: s3.head_object(**_object(path)))
        if "LastModified" not in head:
            raise Unreachable("its answer is not that of an S3 server")
        return head

    async def stat(self, path: str) -> Stat | None:
        try:
            return _stat(await self._head(path))
        except (FileNotFoundError, Refused):
            # The answer to HEAD has no reason in it: 404 can be the bucket's, and 403 can mean "not there".
            first = (await self._page(path, MaxKeys=1)).get("Contents", ())
            return next((_stat(one, "Size") for one in first if one["Key"] == _object(path)["Key"]), None)

    async def look(self, path: str) -> Observation:
        return Observation("file", stat) if (stat := await self.stat(path)) else ABSENT

    async def is_folder(self, path: str) -> bool:
        page = await self._page(path + "/", MaxKeys=1, Delimiter="/")
        return bool(page.get("Contents") or page.get("CommonPrefixes"))

    async def mode_of(self, path: str) -> int:
        return 0o700

    async def real(self, path: str) -> str:
        return path

    async def came_by(self, target: str, tag: str, original: Stat) -> bool:
        with contextlib.suppress(FileNotFoundError, Refused):
            metadata = (await self._head(target)).get("Metadata", {})
            return any((name.lower(), value) == (_TAG, tag) for name, value in metadata.items())
        return False

    # Reading

    async def blocks(self, path: str, expected: Stat, *, may_change: bool = False) -> Blocks:
        """One GET gives one version, whatever is uploaded meanwhile. So only its beginning has to be checked."""

        def begin(s3: Any) -> tuple[_Reply, Stat, bytes]:
            reply = s3.get_object(**_object(path))
            return reply, _stat(reply), reply["Body"].read(_BLOCK)

        try:
            reply, found, block = await self._client.call(begin)
        except FileNotFoundError:
            raise Changed from None
        left, body = found.size - len(block), reply["Body"]
        try:
            if found != expected and not may_change:
                raise Changed
            yield block
            while left > 0:
                if not (block := await self._client.call(lambda _: body.read(_BLOCK))):
                    raise Unreachable("the connection was cut")
                left -= len(block)
                yield block
        finally:
            if left:
                self._client.tidy(lambda _: body.close())

    # Changing

    async def stage(self, target: str, tag: str, content: Blocks, size: int, kept: Kept = AS_NEW) -> str:
        def sending(data: bytearray) -> _Part:
            return lambda s3, part: s3.upload_part(**part, Body=data)["ETag"]

        async def parts() -> AsyncGenerator[_Part, None]:
            gathered, is_first = bytearray(), True
            async with contextlib.aclosing(content):
                async for block in content:
                    gathered += block
                    if len(gathered) >= max(_PART, size // _MOST_PARTS):
                        yield sending(gathered)
                        gathered, is_first = bytearray(), False
            if gathered or is_first:
                yield sending(gathered)

        return await self._upload(target, {"Metadata": {_TAG: tag}}, parts())

    async def stage_copy(self, target: str, tag: str, source: str, expected: Stat) -> str:
        """In parts, also for a small one: not every server keeps a plain copy from overwriting."""

        def copying(start: int, size: int) -> _Part:
            if not expected.size:
                return lambda s3, part: s3.upload_part(**part, Body=b"")["ETag"]
            what = {"CopySource": _object(source), "CopySourceIfMatch": head["ETag"]}
            if size < expected.size:
                what["CopySourceRange"] = f"bytes={start}-{min(start + size, expected.size) - 1}"
            return lambda s3, part: s3.upload_part_copy(**part, **what)["CopyPartResult"]["ETag"]

        async def parts() -> AsyncGenerator[_Part, None]:
            size = max(_COPIED_PART, expected.size // _MOST_PARTS)
            for start in range(0, expected.size or 1, size):
                yield copying(start, size)

        try:
            if _stat(head := await self._head(source)) != expected:
                raise Changed
            metadata = {name.lower(): value for name, value in head.get("Metadata", {}).items() if value.isascii()}
            kept = {name: head[name] for name in _KEPT_IN_A_COPY if name in head}
            return await self._upload(target, kept | {"Metadata": metadata | {_TAG: tag}}, parts())
        except (ConditionFailed, FileNotFoundError):
            raise Changed from None

    async def _upload(self, target: str, headers: _Reply, parts: AsyncGenerator[_Part, None]) -> str:
        begun = await self._client.call(lambda s3: s3.create_multipart_upload(**_object(target), **headers))
        upload, etags = _object(target) | {"UploadId": begun["UploadId"]}, list[str]()

        async def add(part: _Part) -> None:
            etags.append(await self._client.call(lambda s3: part(s3, upload | {"PartNumber": len(etags) + 1})))

        try:
            async with contextlib.aclosing(parts):
                async for part in parts:
                    await add(part)
        except BaseException:
            self._client.tidy(lambda s3: s3.abort_multipart_upload(**upload))
            raise
        return json.dumps([begun["UploadId"], *etags])

    async def publish(self, target: str, ticket: str, *, overwrite: bool = False) -> bool:
        upload, *etags = json.loads(ticket)
        parts = {"Parts": [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, 1)]}
        request = _object(target) | {"UploadId": upload, "MultipartUpload": parts}
        request |= {} if overwrite else {"IfNoneMatch": "*"}
        try:
            await self._client.call(lambda s3: s3.complete_multipart_upload(**request))
        except FileNotFoundError:
            return False
        except ConditionFailed:
            raise FileExistsError from None
        return True

    async def abandon(self, target: str, ticket: str) -> None:
        upload = _object(target) | {"UploadId": json.loads(ticket)[0]}
        with contextlib.suppress(FileNotFoundError):
            await self._client.call(lambda s3: s3.abort_multipart_upload(**upload))

    async def delete(self, path: str, expected: Stat) -> None:
        def delete_if_unchanged(s3: Any) -> None:
            """In one trip. On a server that ignores the condition, only the gap between these two is unguarded."""
            if _stat(head := s3.head_object(**_object(path))) == expected:
                s3.delete_object(**_object(path), IfMatch=head["ETag"])

        with contextlib.suppress(FileNotFoundError, ConditionFailed):
            await self._client.call(delete_if_unchanged)
